"""From quantiles to probabilities, VaR, expected shortfall and portfolios."""
