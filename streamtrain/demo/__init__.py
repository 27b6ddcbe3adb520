"""The whole loop on simulated card payments, in one command."""
