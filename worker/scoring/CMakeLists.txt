# Counting errors.
