"""The routes that only the page uses. They are not a public interface, and may change with the page."""
