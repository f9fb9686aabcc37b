"""The small languages inside definitions: parameters, date expressions, conditions, templates and cron."""
