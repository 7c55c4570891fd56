"""Mixtures whose weights follow columns, by a softmax regression that is called the gate."""
