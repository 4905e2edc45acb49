"""`python -m conceptserve_cli`."""

from conceptserve_cli import main

if __name__ == "__main__":
    main()
