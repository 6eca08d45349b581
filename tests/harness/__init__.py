"""What the tests share: the installed product, private sites, and the programs around them."""
