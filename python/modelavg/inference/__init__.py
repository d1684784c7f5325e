"""From a method's weights to what is reported: a fit's record, its tables and its intervals."""
