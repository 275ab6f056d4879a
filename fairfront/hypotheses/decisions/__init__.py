"""Group-blind rules that approve or decline, and the families that a policy is chosen from."""
