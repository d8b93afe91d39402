from benchmarks.sweep.running import main

if __name__ == "__main__":
    main()
