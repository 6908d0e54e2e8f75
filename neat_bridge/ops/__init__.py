"""Every operation on a placed tensor, each behind the gate."""
