"""One function a check. `every.py` lists them."""
