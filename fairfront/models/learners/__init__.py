"""Cross-fitted estimates of the label and the group, from ridge and boosted trees."""
