"""The files of a profile: its identity, its settings and its backups."""
