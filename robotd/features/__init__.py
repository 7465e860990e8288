"""One folder for each feature. `robotd.common.features` lists them."""
