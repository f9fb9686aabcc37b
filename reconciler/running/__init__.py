"""Runs tasks: by hand, over past periods, and for Airflow."""
