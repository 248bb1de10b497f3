"""A certified predictor on new rows: predictions, forecasts and the monitor."""
