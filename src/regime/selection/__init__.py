"""From a table to a controller: split the rows, search, propose, certify, and write the verdict."""
