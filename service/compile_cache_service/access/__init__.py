"""Decides who may do what, by tokens, rights and read-through, and logs what admins do."""
