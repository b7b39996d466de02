"""The LightningModules, and the recipes and defaults that they are built from."""
