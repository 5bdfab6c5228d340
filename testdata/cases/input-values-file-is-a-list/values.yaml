# sizes
- small
