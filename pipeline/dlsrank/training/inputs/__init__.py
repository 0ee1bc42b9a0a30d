"""From a table in any form to the rows of numbers that a fit sees."""
