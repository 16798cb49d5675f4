"""Large values and apps' archives, which are kept beside the database."""
