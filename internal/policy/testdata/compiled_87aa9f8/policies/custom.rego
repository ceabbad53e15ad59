package guardian.rules.custom

allow if input.tool == "search"

deny contains "The query is empty" if input.arguments.query == ""
