"""The forecasts that a model has to beat. Each is causal and fitted before the span it is scored on."""
