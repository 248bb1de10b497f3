"""From arrays, frames and files to one segmented, scaled record and its sums."""
