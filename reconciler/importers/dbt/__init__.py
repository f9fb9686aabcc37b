"""A dbt project, from its compiled manifest. Nothing here needs dbt itself."""
