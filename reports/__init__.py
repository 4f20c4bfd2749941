"""Everything drawn or written for people: figures, pages, tables and wording."""
