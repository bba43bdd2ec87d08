"""Raw tables and files. Nothing here depends on a schema."""
