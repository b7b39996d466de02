"""Optimiser steps, compilation, ranks, and every use of another library's private API."""
