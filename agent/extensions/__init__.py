"""What is added around the loop. None of it can widen a permission."""
