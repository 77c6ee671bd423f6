"""The one door: what a call or a data set gives is read here, and gets its role."""
