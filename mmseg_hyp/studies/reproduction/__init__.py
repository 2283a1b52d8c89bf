"""One command for each table and figure of the two papers. ``tables/`` quotes their values."""
