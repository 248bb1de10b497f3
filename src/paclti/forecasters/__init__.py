"""Forecasts that are not ours and not a NumPyro model's: from any code, or from columns of a backtest."""
