"""The record, preprocessed and split into prior rows and scored rows."""
