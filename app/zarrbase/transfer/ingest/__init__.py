"""The steps that put an imported tree into the catalog."""
