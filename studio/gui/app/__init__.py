"""The application and its main window: menus, tabs and files."""
