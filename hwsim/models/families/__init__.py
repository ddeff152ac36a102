"""One module for each family of Hugging Face models, which builds its float network."""
