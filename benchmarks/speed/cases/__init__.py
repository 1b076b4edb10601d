"""Each function here is a case: it takes the `Sources` of market data, and yields rows of results."""
