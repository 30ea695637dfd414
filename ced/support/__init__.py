"""What any program needs: bundled files, and safe writes."""
