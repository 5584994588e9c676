"""The settings of loaders and datasets, each declared once, and recipes, which hold them."""
