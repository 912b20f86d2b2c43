"""What earlier releases stored or called still works."""
