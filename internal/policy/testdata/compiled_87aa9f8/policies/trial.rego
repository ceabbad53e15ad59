package guardian.rules.trial

deny contains "Searches are on trial" if input.tool == "search"
