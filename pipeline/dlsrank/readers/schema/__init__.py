"""What a table's layout, columns and cells mean."""
