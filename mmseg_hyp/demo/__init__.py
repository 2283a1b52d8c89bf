"""The demo: synthetic street scenes, and a short tour through training and testing on them."""
