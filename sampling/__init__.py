"""Pictures from the model: previews, comparison grids and class images."""
