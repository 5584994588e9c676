"""A run's settings in one file."""


class FromRecipe:
    """Gives a class whose arguments are those of `Loader` its `from_recipe`."""
