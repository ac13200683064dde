//! Building a tree with a recipe.
