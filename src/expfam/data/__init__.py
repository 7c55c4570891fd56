"""Arrays and frames become blocks, and one parallel reduction runs over them."""
