"""Kinds of conversion, the policy, the one gate, and the record of what went through it."""
