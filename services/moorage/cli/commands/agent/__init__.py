"""moorage agent"""
