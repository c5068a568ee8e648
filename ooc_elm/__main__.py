from ooc_elm.cli.main import main

if __name__ == "__main__":
    main()
