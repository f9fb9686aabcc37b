"""Plain SQL scripts to drafts of Tables and SqlTasks. Nothing here reads or writes a file."""
