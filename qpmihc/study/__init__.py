"""The one runner: from inputs to a result folder, with a model or with objects that were found before."""
