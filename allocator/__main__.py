from allocator.cli.main import main

main(prog_name="allocator")
